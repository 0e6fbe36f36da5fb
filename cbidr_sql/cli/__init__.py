"""The `cbidr` command. A subcommand's module loads only when it runs."""

import gc
import sys
from importlib import import_module

import click

from cbidr_sql.errors import CbidrError, one_line

COMMANDS = {
    "demo": ("demo", "Import a small drawn collection, search it and show the result."),
    "import": ("import_command", "Make a collection from a folder of images and a table."),
    "search": ("search", "Find the cases most like an image or a row."),
    "diagnose": ("diagnose", "Give each label's probability for an image or a row."),
    "concepts": ("concepts", "Tag an image, a row or a folder with concepts."),
    "rerank": ("rerank", "Order the best CT slices again with the pair networks."),
    "steps": ("steps", "Draw each step of a mammogram's preparation."),
    "serve": ("serve", "Open the viewer, a page for searching and comparing."),
    "evaluate": ("evaluate", "Measure search, diagnosis and tagging on patients left out."),
    "tune": ("tune", "Choose the collection's descriptor and weights."),
    "train": ("train", "Train a descriptor on the collection."),
    "status": ("status", "Show how far each collection is described."),
    "retry": ("retry", "Describe the failed rows again."),
    "check": ("check", "Verify descriptors and indexes, and rebuild them."),
    "pacs": ("pacs", "Link a collection to a PACS, and keep it in step."),
    "worker": ("worker", "Describe images and keep the indexes current."),
    "db": ("db", "Start, stop, install or upgrade the database."),
    "psql": ("psql", "Run psql on the database."),
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        gc.disable()  # imports leave next to no garbage, and looking for it takes a fifth of a command's time
        command: click.Command = import_module(f"cbidr_sql.cli.{COMMANDS[cmd_name][0]}").command
        gc.freeze()
        gc.enable()
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--database", metavar="URL", help="A PostgreSQL server, instead of cbidr's own.")
@click.version_option(package_name="cbidr")
@click.pass_context
def cbidr(context: click.Context, database: str | None) -> None:
    """Find the past cases most like a new one, by image and clinical data, inside PostgreSQL."""
    context.obj = database


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def run(command: click.Command, name: str) -> int:
    """The exit status. An error that the user can mend is printed as one line."""
    try:
        status = command.main(prog_name=name, standalone_mode=False)
        return status if isinstance(status, int) else 0
    except click.Abort:
        return 130
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        message, status = " ".join(error.format_message().split()), error.exit_code
    except Exception as error:
        import psycopg

        if not isinstance(error, CbidrError | OSError | psycopg.Error):
            raise
        message, status = one_line(error), 1
    click.echo(f"Error: {printable(message)}", err=True)
    return status


def main() -> None:
    sys.exit(run(cbidr, "cbidr"))
