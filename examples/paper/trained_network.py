"""Beyond the paper: self-sized implicit steps take a fully trained network to high accuracy.

Every layer of a 4 x 12 network trains on Fisher-KPP. The paper has no such run; --full takes more
steps.
"""

from common import command_line, outcome, report
from equations import fisher_kpp

import rfsolve as rf


def main(options):
    rows, case = [], fisher_kpp()
    model = rf.Network(options.pick((8, 8), (12, 12, 12, 12)), init="xavier", outer_init="xavier")
    points = options.pick((250, 200), (1500, 1000))
    loss = rf.Loss(case.problem, model, *points, penalty=100, backend=options.backend)
    run = rf.train(loss, rf.GaussNewton(), options.pick(25, 150, 600))
    report(rows, equation=case.name, parameters=loss.layout.size, **outcome(case, run))
    return rows


if __name__ == "__main__":
    main(command_line(__doc__))
