"""Learners that are built around another."""

from kernml.learners.wrappers.calibrated import Calibrated, CalibratedModel
from kernml.learners.wrappers.many_classes import OneVsOne, OneVsRest
from kernml.learners.wrappers.members import MembersModel

__all__ = ["Calibrated", "CalibratedModel", "MembersModel", "OneVsOne", "OneVsRest"]
