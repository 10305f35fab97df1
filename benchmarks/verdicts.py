from simulations.verdicts import HISTORIES as HISTORIES
from simulations.verdicts import TWINS as TWINS
from simulations.verdicts import Twins as Twins
from simulations.verdicts import periods as periods
from simulations.verdicts import twins as twins
