"""`bench` with one process per cell. Each further process would import the frameworks again."""

from bench import config

config.PROCESS_COUNT = 1

from bench.cli.main import main  # noqa: E402  # its modules copy `PROCESS_COUNT` on import

main()
