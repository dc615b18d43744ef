"""What every other package needs: files, flags, compiling, parallel work, the cache, the bad-row budget, images."""

from polyfeed.common.allocator import keep_freed_memory
from polyfeed.common.arrays import Booleans, Bytes, Floats, Integers
from polyfeed.common.buckets import bucket_ends
from polyfeed.common.budget import SkipBudget, attempt, filter_rows, name_some
from polyfeed.common.cache import CacheEntry, Table, building, cache_folder, is_settled, remembered, stamp_of
from polyfeed.common.csv import BAD_QUOTING, split_csv
from polyfeed.common.files import (
    PathLike,
    Result,
    atomic_write,
    checksum,
    read_arrays,
    remove_partial_files,
    retrying,
    status_stamp,
    write_text,
)
from polyfeed.common.flags import (
    flag,
    flag_name,
    flag_type,
    numbers_in,
    parts_by_path,
    require_flag,
    settings_in,
    value_for_path,
    values_by_path,
    with_stored_parts,
)
from polyfeed.common.images import (
    IMAGE_SUFFIXES,
    ImageError,
    Pixels,
    Place,
    is_grey,
    list_files,
    list_images,
    read_image,
    stamp,
)
from polyfeed.common.jit import inlined, kernel
from polyfeed.common.locks import locked, process_has_ended
from polyfeed.common.logs import quietened
from polyfeed.common.open_files import KeptFile, map_file, release_pages
from polyfeed.common.parallel import map_chunks, map_rows, memory_of_rank, ordered_map
from polyfeed.common.patterns import corpus_exists, fixed_start, is_pattern, matches, ranged, split_subset
from polyfeed.common.registry import NEEDS_USER_DIR, Registry, unknown
from polyfeed.common.storage import open_bytes, open_descriptor
from polyfeed.common.text_files import UNDECODABLE, as_text, decode_text, find_encoding, read_lines, read_text
