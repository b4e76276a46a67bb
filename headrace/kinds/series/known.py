"""Which features a model is also given for the steps that it forecasts."""

from headrace import events
from headrace.errors import HeadraceError, listing
from headrace.formats.tables.names import find_column
from headrace.formats.tables.source import TableSource
from headrace.kinds.table.features import Feature
from headrace.kinds.table.roles import Roles


def find_known(names: list[str], source: TableSource, roles: Roles) -> list[str]:
    found = [find_column(name, [*source.columns, *roles.formulas.sql], "known", source.name) for name in names]
    for name in found:
        if roles.label in roles.formulas.behind([name]):
            how = "is the label" if name == roles.label else "is computed from the label"
            raise HeadraceError(f"`known` names '{name}', which {how}, so its future is not known.")
        if name in roles.not_learnt:
            raise HeadraceError(f"`known` names '{name}', which is {roles.not_learnt[name]} and so not learnt from.")
    return found


def known_features(
    named: list[str], time: list[str], features: list[Feature], left_out: dict[str, str], roles: Roles
) -> list[str]:
    """With any that the user names come the time, and all that is derived from these alone."""
    for name in (name for name in named if name in left_out and name not in time):
        events.warn(f"`known` names '{name}', which is left out: {left_out[name]}.")
    given = {*named, *time}
    known = [each.name for each in features[1:] if each.name in given or set(roles.raw_columns([each.name])) <= given]
    if named and known:
        events.note(f"known for the forecast steps: {listing(known, 10)}")
    return known if named else []
