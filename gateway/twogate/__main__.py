"""The `twogate` program."""


def main() -> None:
    from twogate.cli.app import run

    run()


if __name__ == "__main__":
    main()
