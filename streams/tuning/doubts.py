"""Signs that a table does not do what its author meant, though every rule was followed."""

from collections import defaultdict
from collections.abc import Iterator

from streams.errors import quoted
from streams.tuning.config_tree import Block, Entry
from streams.tuning.config_values import is_true, number_at, string_at, string_of, strings_at
from streams.tuning.dangling import attention_groups
from streams.tuning.feature_rules import edits_due
from streams.tuning.features import Feature, features_of
from streams.tuning.name_ranges import NumberedNames, range_of
from streams.tuning.notices import Notice, listed
from streams.tuning.step_rules import STEP_ROWS
from streams.tuning.table import Table

# The features of the first of these groups that a config has are multiplied with each other.
_FACTORISED_GROUPS = {"DeepFM": ("fm", "deep"), "FM": ("deep",)}


def unmatched_names(table: Table, features: list[Feature], mentioned: set[str]) -> Iterator[Notice]:
    """`mentioned` has every name that a drop does something to."""
    inputs = {each.inputs[0] for each in features}
    matched = inputs | (table.drops & mentioned) | set(STEP_ROWS.values())
    if not (names := [name for name in table.rows if name not in matched]):
        return
    meant = {each.name.casefold(): each.inputs[0] for each in features}
    meant |= {each.inputs[0].casefold(): each.inputs[0] for each in features}
    hints = (
        f" Is {quoted(name)} meant for {quoted(meant[plain])}?"
        for name in names
        if (plain := name.strip().casefold()) in meant
    )
    yield Notice(
        0, f"no feature's first input is {listed(names)}, from {table.name}.{next(hints, '')}"
    )


def misspelled_drops(table: Table) -> Iterator[Notice]:
    if names := sorted(table.misspelled_drops - table.drops):
        yield Notice(
            0, f"{table.name} does not drop {listed(names)}, as only the exact words DROP IT do."
        )


def rows_of_the_wrong_kind(features: list[Feature], table: Table) -> Iterator[Notice]:
    """Call it before the edits. A profile takes a numeric id for a quantity, unless told."""
    for feature, edit in edits_due(features, table):
        name = quoted(feature.inputs[0])
        is_hashed = number_at(feature.fields, "hash_bucket_size")
        if edit.boundaries and is_hashed:
            text = (
                f"{name} is hashed, but its row gives boundaries and no hash_bucket_size. "
                "If its numbers are codes, profile it with --categorical."
            )
            yield Notice(feature.entry.line, text)
        elif edit.hash_bucket_size and not is_hashed and feature.fields.all("boundaries"):
            text = f"{name} has boundaries, but its row gives a hash_bucket_size, as for text."
            yield Notice(feature.entry.line, text)


def shrunken_crosses(features: list[Feature], table: Table) -> Iterator[Notice]:
    """Call it before the edits. A row is sized for one input, and a cross has far more values."""
    for feature, edit in edits_due(list(filter(_is_cross, features)), table):
        old = number_at(feature.fields, "hash_bucket_size") or 0
        if (new := edit.hash_bucket_size) and new < old:
            text = (
                f"the cross of {listed(feature.inputs)} takes the row of its first input, and so "
                f"goes from {old:,.0f} buckets to {new:,}. Its combinations may need more."
            )
            yield Notice(feature.entry.line, text)


def _is_cross(feature: Feature) -> bool:
    kind = feature.fields.last("feature_type")
    return len(feature.inputs) > 1 and kind is not None and kind.spelling == "ComboFeature"


def generated_features(root: Block, table: Table) -> Iterator[Notice]:
    entry = root.last("fg_json_path")
    # EasyRec marks the path with ! once it has copied those features into the config.
    if entry and string_of(entry)[:1] not in ("", "!") and table.rows.keys() - STEP_ROWS.values():
        yield Notice(entry.line, "EasyRec takes features from fg_json_path, which is not tuned.")


def unequal_sizes(root: Block) -> dict[str | Entry, Notice]:
    """Embeddings that EasyRec needs to be of one size. The keys last through edits."""
    features = features_of(root)
    in_models = (*_unequal_attention(root, features), *_unequal_interactions(root, features))
    return dict((*_unequal_shared_embeddings(features), *in_models))


def _unequal_shared_embeddings(features: list[Feature]) -> Iterator[tuple[str, Notice]]:
    sharers = defaultdict(list)
    for feature in features:
        if name := string_at(feature.fields, "embedding_name"):
            sharers[name].append(feature)
    for name, (first, *others) in sharers.items():
        if other := next((each for each in others if _dim(each) != _dim(first)), None):
            text = (
                f"{quoted(first.name)} and {quoted(other.name)} share the embedding "
                f"{quoted(name)}, but now have embedding_dim {_dim(first)} and {_dim(other)}. "
                "Give them the same."
            )
            yield name, Notice(other.entry.line, text)


def _unequal_attention(root: Block, features: list[Feature]) -> Iterator[tuple[Entry, Notice]]:
    dims = {each.name: _dim(each) for each in features}
    for group in attention_groups(root):
        keys, sequences = (
            strings_at(group.block, "seq_att_map", role) for role in ("key", "hist_seq")
        )
        # What a drop broke has its own notice.
        is_whole = len(keys) == len(sequences) and all(map(dims.get, keys + sequences))
        if is_whole and not is_true(group.block, "allow_key_transform"):
            widths = [sum(dims[name] for name in names) for names in (keys, sequences)]
            if widths[0] != widths[1]:
                text = (
                    f"the embedding_dim of the keys here now adds up to {widths[0]}, and that of "
                    f"the hist_seq to {widths[1]}. Attention needs them equal."
                )
                yield group, Notice(group.line, text)


def _unequal_interactions(root: Block, features: list[Feature]) -> Iterator[tuple[Entry, Notice]]:
    for entry in root.all("model_config", "model_class"):
        model = string_of(entry)
        if model in _FACTORISED_GROUPS:
            names = _names_in_first_of(_FACTORISED_GROUPS[model], root, features)
            members = [each for each in features if each.name in names]
        else:
            members = features if model == "AutoInt" else []
        if other := next((each for each in members if _dim(each) != _dim(members[0])), None):
            text = (
                f"{model} needs embeddings of one size, but {quoted(members[0].name)} and "
                f"{quoted(other.name)} now have {_dim(members[0])} and {_dim(other)}. "
                "`riparian profile --embedding-dim N` gives all the same."
            )
            yield entry, Notice(entry.line, text)


def _names_in_first_of(wanted: tuple[str, ...], root: Block, features: list[Feature]) -> set[str]:
    groups = {
        string_at(each.block, "group_name"): strings_at(each.block, "feature_names")
        for each in root.all("model_config", "feature_groups")
    }
    names = next((groups[name] for name in wanted if name in groups), [])
    numbered, spans = NumberedNames(each.name for each in features), map(range_of, names)
    return {*names, *(f"{s.stem}{number}" for s in spans if s for number in numbered.within(s))}


def _dim(feature: Feature) -> float:
    return number_at(feature.fields, "embedding_dim") or 0
