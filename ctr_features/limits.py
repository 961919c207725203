"""Sizes past which the tool refuses to work, all set above real use."""

LINE_BYTES = 1_000_000
LIBFFM_LINE_BYTES = 99_998  # with its line break and the end of the text, a line must fit in 100,000
COLUMNS = 2_000
FIELDS = 5_000
TREES = 1_000
TREE_DEPTH = 12
TREE_LEAVES = 200_000
BUCKETS = 1_000
VOCABULARY = 50_000_000  # the tables are broadcast, and Spark caps a broadcast at 8 GB
BAG_VOCABULARY = 100_000  # a bag's vocabulary is a literal in the query plan
VERSIONS = 100_000  # of one key in a joined table
WINDOWS = 20  # of one history
HISTORY_DAYS = 36_500  # in a window, a delay or the like
SEQUENCE_PLACES = 250  # in all sequences: Spark looks up each by a join, and 500 joins overflow its stack
WIDTH = 2**31 - 2  # libffm and SparseVector hold indices in 32 bits
