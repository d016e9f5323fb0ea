"""Bounds that users can meet. docs/reference/limits.md says what happens past each one."""

MAX_RECORD_BYTES = 4_000_000
MAX_ROW_BYTES = 800_000  # of its features, as a block holds them
MAX_NESTING = 64
MAX_TIMES = 1_000  # in one row, since each becomes five cells
MAX_FEATURES = 20_000  # in one row
MAX_ID_CHARACTERS = 1_000
MAX_LABEL_BYTES = 200
# Of what a prediction carries. With the escapes that a block adds, it fits beside the largest row.
MAX_PASSED_BYTES, MAX_KEPT_KEY_BYTES, MAX_TRACE_BYTES = 16_000, 2_000, 8_192
MAX_COLUMNS = 1_000_000
MAX_COLUMNS_FOR_OZA = 20_000  # Twice this must fit the 16 bits of a column id in its slices.
MAX_CATEGORIES_PER_COLUMN = 4_096
MAX_CATEGORIES = 1_000_000
MAX_CATEGORIES_FOR_OZA = 65_536  # Each takes room at every leaf.
MAX_CLASSES = 4_000
MAX_BOOSTED_CLASSES = 128
MAX_WEIGHT = 1e12
MAX_LABEL_DELAY = 1_000_000
MAX_COVERAGE = 0.999  # of a prediction interval
MAX_TEXT_COLUMNS = 16
MAX_ENTITIES, MAX_FOUND_ENTITIES = 16, 8  # columns that have a history
MAX_SLICES = MAX_SHARDS = 256
MAX_EXPLAINED = 100  # features of one prediction
MAX_TAGS, MAX_VERSIONS = 20, 64  # The second counts only those with no tag.
MAX_FORGOTTEN = 1_000  # values in one command

MAX_CLUSTERS = 10_000
MAX_CENTROID_CELLS = 4_000_000  # clusters times columns
MAX_QUEUED_RUNS = 16

# Of what `riparian tune` reads.
MAX_CONFIG_BYTES = 8_000_000
MAX_SHARED_NAMES = 20_000
MAX_TABLE_BYTES = 100_000_000
MAX_TABLE_ROWS = 1_000_000

# Of `riparian profile`.
MAX_PROFILED_COLUMNS = 20_000  # This must fit 16 bits.
MAX_COUNTED_VALUES = 1_024  # of a profiled column's numbers, and as many of its texts
MAX_SAMPLE_ROWS = 200_000
MAX_SAMPLE_CELLS = 4_000_000
MAX_BUCKETS = 1_000

# Larger values are clipped, so that weighted sums of their squares stay finite.
MAX_MAGNITUDE = 1e100

# Leaves room for framing under a broker's default message size of 1 MiB.
MAX_BLOCK_BYTES = 900_000
# With so many queued from one partition, a worker stops fetching it.
MAX_QUEUED_BLOCKS = 64

MAX_JOB_BYTES = 64_000  # of a request
MAX_OPEN_JOBS = 1_000  # queued or running
MAX_REMEMBERED_JOBS = 10_000  # ended ones, so that a repeat is known
MAX_METRICS = 100  # of one job
MAX_JOB_LOG_BYTES = 50_000_000  # of one attempt
