"""The front end for a whole batch, in torch and Triton. It is apart because torch takes seconds to import."""

from polyfeed.audio.device.module import BatchedFrontEnd, obstacle_to_triton
from polyfeed.audio.device.ops import fbank_tables, fbank_width, fbanks, fitted, in_float32, within
from polyfeed.audio.device.transport import Tables, arrived, for_transport
