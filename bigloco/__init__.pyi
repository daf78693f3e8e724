from .errors import BiglocoError as BiglocoError
from .errors import BudgetError as BudgetError
from .errors import ClusterError as ClusterError
from .errors import DamageError as DamageError
from .errors import DivergenceError as DivergenceError
from .errors import InputError as InputError
from .errors import StorageError as StorageError
from .estimator import LoCo as LoCo
from .jobs.demo import demo as demo
from .jobs.evaluate import evaluate as evaluate
from .jobs.explain import explain as explain
from .jobs.export import export as export
from .jobs.fit import fit as fit
from .jobs.ingest import ingest as ingest
from .jobs.inspection import info as info
from .jobs.inspection import verify as verify
from .jobs.predict import predict as predict
from .jobs.recommend import recommend as recommend
from .jobs.update import update as update
from .runtime.executor import Resources as Resources
from .serving.recommender import Recommendation as Recommendation
from .serving.recommender import Recommender as Recommender
from .serving.recommender import load_model as load_model
from .store.store import Store as Store
from .store.store import open_store as open_store
from .tables.source import Source as Source

__version__: str
