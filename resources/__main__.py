"""The executable. Its file name chooses which provider it is."""

import gc


def main() -> None:
    gc.disable()  # imports make no garbage; the server turns it on again
    from resources.catalog import PROVIDERS
    from tfplugin import cli

    cli.main(PROVIDERS)


if __name__ == "__main__":
    main()
