from infercheck.commands.main import run

run()
