from inferpool.cli import main

main(prog_name="inferpool")
