from .attributed import Extractor as Extractor
from .attributed import Features as Features
from .extraction import extract as extract
from .extractors.dinov2 import Dinov2 as Dinov2
from .extractors.sift import KadirBradySift as KadirBradySift
from .tables.inputs import as_table as as_table
from .tables.table import Table as Table
