"""NumPy's functions beyond the Array API and the few that coopml itself needs.

They are imported when the first of them is used, to keep `import coopml` quick.
"""

# ruff: noqa: F403
from ._arithmetic import *
from ._assembly import *
from ._editing import *
from ._histograms import *
from ._host import *
from ._mapping import *
from ._moments import *
from ._ordering import *
from ._polynomials import *
from ._positions import *
from ._quantiles import *
from ._signals import *
