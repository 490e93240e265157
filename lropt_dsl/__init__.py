"""Robust optimization in CVXPY, with uncertainty sets learned from data."""

from lropt_dsl.analysis.evaluation import Evaluation
from lropt_dsl.analysis.many import BatchResult
from lropt_dsl.analysis.plots import plot_learned, plot_set
from lropt_dsl.analysis.plots_curves import plot_history, plot_pareto, plot_volumes
from lropt_dsl.calibration.certificate import Certificate
from lropt_dsl.calibration.threshold import finite_sample_kappa
from lropt_dsl.counterpart.worst_case import WorstCase
from lropt_dsl.errors import (
    DataError,
    EmptySetError,
    LroptError,
    ModelError,
    RobustRuleError,
    SolveError,
    TrainingError,
)
from lropt_dsl.learning.result import TrainResult
from lropt_dsl.learning.samplers import torch_sampler
from lropt_dsl.learning.subgradient import SubgradientResult, projected_subgradient
from lropt_dsl.modeling.context import ContextParameter
from lropt_dsl.modeling.risk import cvar, expectation
from lropt_dsl.modeling.rule import DecisionRule
from lropt_dsl.modeling.uncertain import UncertainParameter
from lropt_dsl.problem import RobustProblem
from lropt_dsl.sets.base import UncertaintySet
from lropt_dsl.sets.budget import Budget
from lropt_dsl.sets.conformal_union import ConformalUnion
from lropt_dsl.sets.convex_set import ConvexSet
from lropt_dsl.sets.norm_ball import Box, Ellipsoidal, NormBall
from lropt_dsl.sets.polyhedral import Polyhedral
from lropt_dsl.sets.representatives import RepresentativePoints
from lropt_dsl.sets.scenarios import Scenarios
from lropt_dsl.sets.union_of_balls import UnionOfBalls
from lropt_dsl.sets.wasserstein import Wasserstein

__all__ = [
    "BatchResult",
    "Box",
    "Budget",
    "Certificate",
    "ConformalUnion",
    "ContextParameter",
    "ConvexSet",
    "DataError",
    "DecisionRule",
    "Ellipsoidal",
    "EmptySetError",
    "Evaluation",
    "LroptError",
    "ModelError",
    "NormBall",
    "Polyhedral",
    "RepresentativePoints",
    "RobustProblem",
    "RobustRuleError",
    "Scenarios",
    "SolveError",
    "SubgradientResult",
    "TrainResult",
    "TrainingError",
    "UncertainParameter",
    "UncertaintySet",
    "UnionOfBalls",
    "Wasserstein",
    "WorstCase",
    "cvar",
    "expectation",
    "finite_sample_kappa",
    "plot_history",
    "plot_learned",
    "plot_pareto",
    "plot_set",
    "plot_volumes",
    "projected_subgradient",
    "torch_sampler",
]
