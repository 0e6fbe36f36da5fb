"""The clinical values that a DICOM header gives, under the collection's names and in its spelling."""

from typing import Any

from cbidr_sql.images.headers import Header
from cbidr_sql.importing.tables.text import fold, name_key
from cbidr_sql.viewer.table import Table

_SEXES = {"F": "female", "M": "male", "O": "other"}


def clinical_of(header: Header, table: Table) -> dict[str, Any]:
    """An attribute is filled if it is called age, sex or modality, or by a tag's keyword, and the value suits it."""
    facts = {name_key(keyword): value for keyword, value in header.tags.items()}
    facts |= {"modality": header.modality} | dict.fromkeys(["age", "patientage"], header.age)
    facts |= dict.fromkeys(["sex", "gender", "patientsex", "patientgender"], header.sex)
    values: dict[str, Any] = {}
    for name in table.client.collections(table.name)[0]["clinical"]:
        fact, column = facts.get(name_key(name)), table.columns.get(name)
        if column and isinstance(fact, int | float) and column.family == "number":
            values[name] = fact
        elif column and isinstance(fact, str) and column.family in ("text", "caseless") and column.type != "bool":
            stored = {fold(value): value for value in table.values(name)}
            word = _SEXES.get(fact, "") if fact == header.sex else ""
            if spelled := stored.get(fold(fact)) or stored.get(word):
                values[name] = spelled
    return values
