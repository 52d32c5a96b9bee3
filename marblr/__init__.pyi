from .changepoints import detect_changes as detect_changes
from .files.streams import read_stream as read_stream
from .inference.logistic.filtering import run_filter as run_filter
from .inference.logistic.sampling import sample as sample
from .models.logistic import BLR as BLR
from .models.logistic import MarBLR as MarBLR
from .models.stream import Stream as Stream
from .revision.reviser import Reviser as Reviser
