"""Importing, and a whole script, each in a fresh process."""


class Import:
    def timeraw_rfsolve(self):
        return "import rfsolve"

    def timeraw_dependencies(self):
        return "import scipy.linalg, array_api_compat.numpy"

    def timeraw_first_solve(self):
        return """
        import rfsolve as rf

        u = rf.Field("u", disk := rf.Ball((0, 0), 1))
        rf.solve(rf.Problem(-rf.laplacian(u) == 1, rf.on(disk.boundary, u == 0)))
        """
