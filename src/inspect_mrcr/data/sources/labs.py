"""Finds the source that `data=` means, and reads its rows."""

from collections.abc import Iterator
from pathlib import Path

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.tables import TABLE_SUFFIXES, column_names, read_records
from inspect_mrcr.data.sources import any_form, deepmind_mrcr, openai_mrcr
from inspect_mrcr.data.sources.source import BadCellError, Lab, Source, SourceRow, local_source
from inspect_mrcr.options.task_options import Options
from inspect_mrcr.options.values import as_typed
from inspect_mrcr.rules.protocols import OPENAI_TASK

LABS = {lab.task: lab for lab in (openai_mrcr.LAB, deepmind_mrcr.LAB)}
_ALL_COLUMNS = {column for lab in LABS.values() for column in lab.columns}


def find_source(lab: Lab, options: Options) -> Source:
    data = options.data
    if data is None:
        return lab.published(options)
    if not isinstance(data, str):
        return any_form.source_of_object(data)

    path, is_from_hub = Path(data).expanduser().absolute(), False
    if data.lower() == "demo":
        if lab.demo is None:
            raise MrcrError(f"The demo is in OpenAI's format. Run it with the task {OPENAI_TASK}.")
        path = lab.demo
    elif not (data and path.exists()):
        path, is_from_hub = _from_hub(data, path), True

    if source := lab.find(path, options):
        return source
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        return local_source([path])
    if is_from_hub or any_form.is_dataset(path):
        return any_form.source_at(path)
    if path.is_dir():
        raise MrcrError(
            f"{path} holds no MRCR files for the task {lab.task}. A folder needs the publisher's file names, or to be "
            "one that the datasets library wrote. Give any other file by its own path."
        )
    raise MrcrError(f"{path} is not a kind of file that is read. Give {', '.join(TABLE_SUFFIXES + any_form.SUFFIXES)}.")


def _from_hub(data: str, path: Path) -> Path:
    from inspect_mrcr.data.sources.downloads import fetch_address

    could_be_id = (
        data.count("/") == 1 and not path.parent.exists() and not data.endswith(TABLE_SUFFIXES + any_form.SUFFIXES)
    )
    if (data.startswith("hf://") or could_be_id) and (fetched := fetch_address(data)):
        return fetched
    raise MrcrError(f"There is no file or folder at {path}. Give data= a local path, a Hub dataset's id, or demo.")


def task_for(data: object) -> str:
    """For a command that was given no `--task`: the lab whose names or columns the data has."""
    columns = getattr(data, "column_names", None) or []
    if isinstance(data, str | Path) and (path := Path(as_typed(data)).expanduser()).exists():
        if path.is_dir():
            return next((lab.task for lab in LABS.values() if lab.has_names(path)), OPENAI_TASK)
        if path.suffix.lower() in TABLE_SUFFIXES:
            columns = column_names(path, _ALL_COLUMNS)
    return max(LABS.values(), key=lambda lab: len(set(lab.columns) & set(columns))).task


def read_rows(lab: Lab, path: Path) -> Iterator[SourceRow]:
    where = None
    for where, cells in read_records(path, _ALL_COLUMNS):
        if missing := [column for column in lab.columns if column not in cells]:
            others = [other.task for other in LABS.values() if set(other.columns) <= cells.keys()]
            cure = f"Its columns go to the task {others[0]}" if others else f"It needs {', '.join(lab.columns)}"
            raise MrcrError(f"{where} has no column {', '.join(missing)}. {cure}.")
        try:
            yield lab.read_row(cells)
        except BadCellError as error:
            raise MrcrError(f"{where}: {error}. Fix or remove that row.") from error
    if where is None:
        raise MrcrError(f"{path} has no rows. Copy it again, or give another file as data=.")
