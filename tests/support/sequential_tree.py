"""A sequential Hoeffding tree in plain Python: the oracle for one member of weight 1.

It keeps every row that reaches a leaf and recomputes from them, so it shares no method with the
kernels' running statistics.
"""

import math
from collections import Counter
from statistics import NormalDist


def entropy(weights):
    total = sum(weights.values())
    return -sum(w / total * math.log2(w / total) for w in weights.values() if w > 0)


def rest(weights, left):
    return Counter({label: weights[label] - left[label] for label in weights})


def gain(weights, left):
    branches = [left, rest(weights, left)]
    shares = [branch.total() / weights.total() for branch in branches]
    if min(shares) <= 0.01:
        return 0.0
    # Rounded, so that equal gains tie here as they do in exact arithmetic.
    return round(
        entropy(weights) - sum(map(math.prod, zip(shares, map(entropy, branches), strict=True))), 12
    )


def weight_up_to(values, cut):
    if not min(values) <= cut < max(values):
        return len(values) * (cut >= max(values))
    return len(values) * NormalDist.from_samples(values).cdf(cut)


def numeric_splits(name, rows):
    """(test, class weights that go left) for each candidate."""
    values, missing = {}, Counter()
    for features, label in rows:
        if isinstance(features.get(name), float):
            values.setdefault(label, []).append(features[name])
        else:
            missing[label] += 1
    if not values:
        return
    low, high = min(map(min, values.values())), max(map(max, values.values()))
    for cut in [low + (high - low) * step / 11 for step in range(1, 11) if low < high]:
        left = Counter({label: weight_up_to(each, cut) for label, each in values.items()})
        yield (name, cut, not missing and 2 * left.total() > len(rows)), left
        if missing:
            yield (name, cut, True), left + missing
    yield (name, math.inf, False), Counter({label: len(each) for label, each in values.items()})


def category_splits(name, categories, rows):
    for category in categories:
        left = Counter(label for features, label in rows if features.get(name) == category)
        yield (name, category, False), left


class Node:
    def __init__(self, weights):
        self.weights, self.rows, self.test, self.children = weights, [], None, None

    def leaf_for(self, features):
        if not self.test:
            return self
        name, value, missing_left = self.test
        if name not in features:
            left = missing_left
        else:
            left = features[name] == value if isinstance(value, str) else features[name] <= value
        return self.children[0 if left else 1].leaf_for(features)

    def describe(self):
        """Depth first: each test, and each leaf's class weights."""
        if self.test:
            return [self.test, *self.children[0].describe(), *self.children[1].describe()]
        return [{label: weight for label, weight in self.weights.items() if weight > 1e-9}]


class SequentialTree:
    def __init__(self, grace_period=200, delta=1e-7, tie_threshold=0.05):
        self.grace_period, self.delta, self.tie_threshold = grace_period, delta, tie_threshold
        self.root, self.classes, self.numeric, self.categories = Node(Counter()), set(), {}, {}

    def learn(self, features, label):
        self.classes.add(label)
        for name, value in sorted(features.items()):
            if isinstance(value, str):
                self.categories.setdefault(name, {})[value] = None
            else:
                self.numeric[name] = None
        leaf = self.root.leaf_for(features)
        leaf.weights[label] += 1
        leaf.rows.append((features, label))
        if len(leaf.rows) % self.grace_period == 0:
            self.try_split(leaf)

    def try_split(self, leaf):
        weights = Counter(label for _, label in leaf.rows)
        # Ties go to the earlier column, with the two kinds of column taking turns.
        columns = {2 * i: numeric_splits(n, leaf.rows) for i, n in enumerate(self.numeric)}
        for i, (name, categories) in enumerate(self.categories.items()):
            columns[2 * i + 1] = category_splits(name, categories, leaf.rows)
        scored = [[(gain(weights, s[1]), *s) for s in columns[c]] for c in sorted(columns)]
        bests = [max(splits, key=lambda s: s[0]) for splits in scored if splits]
        best, second, *_ = *sorted(bests, key=lambda s: -s[0]), (0.0,), (0.0,)
        value_range = math.log2(len(self.classes))
        bound = value_range * math.sqrt(math.log(1 / self.delta) / (2 * leaf.weights.total()))
        if best[0] > 1e-9 and (best[0] - second[0] > bound or bound < self.tie_threshold):
            leaf.test, leaf.children = best[1], [Node(best[2]), Node(rest(weights, best[2]))]
