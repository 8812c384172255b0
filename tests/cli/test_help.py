from support import run_cli


def test_summaries_are_whole_in_a_narrow_terminal():
    text = " ".join(run_cli("--help", env={"COLUMNS": "50"}).stdout.split())
    commands = text.partition("Commands:")[2]
    assert "..." not in commands
    assert "Measure the pool against other allocators on real models." in commands
