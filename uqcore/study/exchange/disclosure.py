"""What the reader of a report or a saved file is shown of the study file."""

import io

from ruamel.yaml import YAML

from uqcore.study.study import Study


def shown_settings(study: Study) -> str:
    """Return the study file less its cluster and environment, which can hold secrets."""
    shown = {k: v for k, v in study.source.data.items() if k not in ("cluster", "store")}
    shown["simulator"] = {k: v for k, v in shown["simulator"].items() if k != "environment"}
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output, yaml.width = False, 100  # type: ignore[assignment]
    yaml.dump(_with_names(shown), text)
    return text.getvalue()


def _with_names(value: object) -> object:
    """Replace the functions that a study from Python holds by their names."""
    if isinstance(value, dict):
        return {key: _with_names(item) for key, item in value.items()}
    return getattr(value, "__name__", type(value).__name__) if callable(value) else value
