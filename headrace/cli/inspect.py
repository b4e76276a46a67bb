"""`headrace inspect`."""

import click


@click.command()
@click.argument("location", metavar="PATH_OR_URI")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--encoding", help="The text's encoding, if it is not UTF-8, UTF-16 or Windows-1252.")
@click.option("--s3-select", is_flag=True, help="Count CSV rows on the server, if the account still may.")
def inspect(location: str, as_json: bool, encoding: str | None, s3_select: bool) -> None:
    """Count a table's rows and columns, or describe an artifact.

    It takes a file, a folder or a glob, on disk or at s3://, gs:// or az://.
    """
    from headrace.cli.output import brief, print_json, print_table
    from headrace.datasets.inspection import inspect_location
    from headrace.errors import HeadraceError, UsageError

    try:
        found = inspect_location(location, encoding, s3_select)
    except HeadraceError as error:
        raise UsageError(str(error)) from error
    if as_json:
        print_json(found)
        return
    rows = []
    for key, value in found.items():
        if key in ("inputs", "outputs"):
            lines = [f"{each['name']}: {each['dtype']} {each['shape']}".replace("None", "?") for each in value]
            rows += [(key if not number else "", line) for number, line in enumerate(lines)]
        else:
            rows.append((key, f"{value:,}" if type(value) is int else brief(value)))
    print_table(rows)
