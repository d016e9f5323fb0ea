"""What a table does to features: it drops some, and sets the sizes and boundaries of others."""

from collections.abc import Iterator

from streams.tuning.config_edits import add_field, fill, list_of, remove, set_number, set_values
from streams.tuning.config_tree import Block, Entry
from streams.tuning.config_values import double_of, number_at, spelled_double, string_of
from streams.tuning.features import Feature, features_of
from streams.tuning.row_values import FeatureEdit, edit_of
from streams.tuning.table import Table


def is_changed(feature: Feature, table: Table) -> bool:
    if feature.inputs[0] in table.drops:
        return True
    if (row := table.rows.get(feature.inputs[0])) is None:
        return False
    edit, block = edit_of(row), feature.fields
    return (
        edit.embedding_dim != number_at(block, "embedding_dim")
        or edit.boundaries not in (None, _boundaries_of(block))
        or edit.hash_bucket_size not in (None, number_at(block, "hash_bucket_size"))
    )


def edits_due(features: list[Feature], table: Table) -> Iterator[tuple[Feature, FeatureEdit]]:
    """For the features that the table changes and does not drop."""
    for feature in features:
        if feature.inputs[0] not in table.drops and is_changed(feature, table):
            yield feature, edit_of(table.rows[feature.inputs[0]])


def edit_features(root: Block, table: Table) -> None:
    features = features_of(root)
    examples = (each.fields.all("boundaries") for each in features)
    style = _BoundaryStyle(next(filter(None, examples), []))
    for feature, edit in edits_due(features, table):
        _edit(feature.fields, edit, style)


def drop_features(root: Block, table: Table) -> None:
    remove(each.entry for each in features_of(root) if each.inputs[0] in table.drops)
    remove(each for each in names_that_drop(root) if string_of(each) in table.drops)


def names_that_drop(root: Block) -> list[Entry]:
    """The references that go with a dropped name. Any other is left to dangle."""
    groups = ("model_config", "feature_groups")
    maps = (*groups, "sequence_features", "seq_att_map")
    return [
        *root.all(*groups, "feature_names"),
        *root.all(*maps, "key"),
        *root.all(*maps, "hist_seq"),
    ]


class _BoundaryStyle:
    """With no example, boundaries are a list as in [1, 2.5]."""

    def __init__(self, examples: list[Entry]) -> None:
        self.is_list = not examples or examples[0].holder.is_list
        self.gap = "" if self.is_list and examples[1:] and not examples[1].before else " "
        self.has_point = any(each.spelling.endswith(".0") for each in examples)


def _edit(block: Block, edit: FeatureEdit, style: _BoundaryStyle) -> None:
    set_number(block, "embedding_dim", edit.embedding_dim, block.last("feature_type"))
    if edit.hash_bucket_size is not None:
        set_number(block, "hash_bucket_size", edit.hash_bucket_size, block.last("embedding_dim"))
    if edit.boundaries is None or edit.boundaries == _boundaries_of(block):
        return
    old = block.all("boundaries")
    style = _BoundaryStyle(old) if old else style
    known = {double_of(each): each.spelling for each in old}
    spellings = [
        known.get(each) or spelled_double(each, style.has_point) for each in edit.boundaries
    ]
    if old:
        set_values(block, "boundaries", spellings)
        return
    empty_lists = [each for each in block.entries if each.name == "boundaries"]
    if empty_lists:
        fill(empty_lists[-1].block, spellings, style.gap)
        return
    add_field(
        block,
        "boundaries",
        [list_of("boundaries", spellings, style.gap)] if style.is_list else spellings,
        block.last("embedding_dim"),
    )


def _boundaries_of(block: Block) -> list[float | None]:
    return list(map(double_of, block.all("boundaries")))
