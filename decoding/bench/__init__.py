"""Many races: prompt files, resumable jobs, reports and tuning."""
