"""The tables that say how a run was made."""

from collections.abc import Mapping
from typing import Any

from archbench.report.blocks import Table
from archbench.report.tables import count_column, input_size, text_column
from archbench.results import Results


def _settings(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in values.items() if not isinstance(value, dict))


def conditions_table(results: Results) -> Table:
    c = results.conditions

    def switch(key: str) -> str:
        return "on" if c[key] else "off"

    entries = {
        "Device": f"{c['device']}: {c['device_name']}",
        "Host": f"{c['system']}, {c['processor']}, cores: {c['cores']}, threads used: {c['threads']}",
        "Input": f"{input_size(results)}, letterboxed, batch {c['batch']}",
        "Runtime": f"{c['runtime']}, {c['memory_format']}, CUDA graphs {switch('cuda_graphs')}, cuDNN "
        f"autotuning {switch('cudnn_autotune')}, BatchNorm folding {switch('batchnorm_folded')}",
        "Allocator": c["allocator"],
    }
    if c["train"]:
        entries["Training"] = _settings(c["train"])
        entries["Augmentation"] = _settings(c["train"]["augment"])
        entries["Scoring"] = _settings(c["accuracy"])
    entries["Versions"] = _settings(c["versions"])
    if timed := next((row.timed_at for row in results.rows if row.timed_at), None):
        entries["Latency measured"] = timed
    entries["Report written"] = results.created
    return Table("Conditions", [text_column("Condition", entries), text_column("Value", entries.values())])


def data_table(results: Results) -> Table | None:
    if (data := results.data) is None:
        return None
    columns = [text_column("Count", ["Pictures", *(f"Boxes of {name}" for name in data.classes)])]
    for split, pictures in data.pictures.items():
        columns.append(count_column(split, [pictures, *data.boxes[split].values()]))
    notes = [f"Format: {data.format}. Splits: {data.split_method}.", *data.problems]
    return Table(f"Dataset: {data.name}", columns, notes)
