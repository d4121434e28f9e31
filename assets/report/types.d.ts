// A report as decoding/bench/document.py writes it, and what its page must bring.

export interface Colour {
  light: string;
  dark: string;
}

export interface Figure {
  data: { meta: { colour: number }; [name: string]: any }[];
  layout: Record<string, any>;
}

export interface Table {
  kind: "table";
  title: string;
  titled: boolean;
  columns: string[];
  rows: string[][];
  colours: number[];
  note: string;
}

export type Block =
  | Table
  | { kind: "text"; text: string }
  | { kind: "list"; items: string[] }
  | { kind: "facts"; facts: [string, string][] }
  | { kind: "code"; title: string; text: string; note: string }
  | { kind: "chart"; figure: Figure }
  | { kind: "row"; blocks: Block[] }
  | { kind: "more"; title: string; blocks: Block[] };

export interface Report {
  subject: string;
  progress: string;
  verdict: {
    kind: string;
    headline: string;
    evidence: string;
    end_to_end: string;
    disagrees: boolean;
    colours: number[];
  };
  figures: { label: string; value: string; detail: string }[];
  categories: { name: string; headline: string; evidence: string }[];
  sections: { title: string; blocks: Block[] }[];
  /** `trace` is JSON in gzip and base64. */
  replays: { title: string; detail: string; prompt: string; lanes: string[] | null; trace: string }[];
  races: { columns: string[]; rows: { title: string; file: string; cells: string[] }[] };
  palette: Colour[];
}

export interface Host {
  /** Draws a figure, and returns a function that takes it down. */
  drawChart(element: HTMLElement, figure: Figure, palette: Colour[]): () => void;
  createPlayer(element: HTMLElement, options: any): any;
  /** A race's trace as JSON, where every trace can be had. */
  fetchRace?(file: string): Promise<string>;
}
