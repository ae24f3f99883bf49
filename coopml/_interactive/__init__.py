"""For work at a prompt or in a notebook. Imported on first use, to keep `import coopml` quick."""

from ._html import html_summary as html_summary
from ._timeit import Timing as Timing, timeit as timeit
