import pytest

from app.cli import main


@pytest.fixture
def draftrace(capsys):
    """Run the command in this process; give (exit status, stdout, stderr)."""

    def run(*arguments):
        capsys.readouterr()
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def models(family):
    return family.flags


@pytest.fixture
def prompt_file(tmp_path):
    path = tmp_path / "prompts.csv"
    path.write_text('category,prompt\nsums,=1+1\nsums,"two, ""2""\nlines"\n@<b>words</b>,-three\n')
    return path
