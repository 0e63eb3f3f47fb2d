"""spool-bench's modes that time nothing, and the launches that large steps may take."""

import json
import os
import unittest

from programs import ProgramTest


class Costs(ProgramTest):
    program = "spool-bench"

    def lines(self, *arguments, **variables):
        result = self.start(*arguments, env=os.environ | variables)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return [json.loads(line) for line in result.stdout.splitlines()]

    def costs(self, workload):
        idle = {"SIMULATED_WORK": "off", "SIMULATED_PROGRAMS": str(self.folder / "programs")}
        lines = self.lines("--mode", "cost", "--device", "cuda", workload, **idle)
        return {line["kind"]: line for line in lines}

    def test_the_kinds_add_up(self):
        costs = self.costs("mlp")
        whole = costs.pop("all")
        self.assertEqual(sum(kind["launches"] for kind in costs.values()), whole["launches"])
        self.assertAlmostEqual(sum(kind["share"] for kind in costs.values()), 1, delta=0.03)
        # Adam reads four numbers for each of 235,146 weights, and writes three.
        self.assertAlmostEqual(costs["update"]["gb"], 235_146 * 28e-9, delta=1e-3)

    def test_ntm_32_takes_few_launches(self):
        self.assertLessEqual(self.costs("ntm-32")["all"]["launches"], 1200)

    def test_large_steps_move_few_bytes_in_our_own_kernels(self):
        for workload, launches, gb in (("gpt2", 260, 15), ("resnet18", 155, 9)):
            costs = self.costs(workload)
            kinds = ("formula", "update", "max_pool", "max_pool_grad")
            own = [costs[kind] for kind in kinds if kind in costs]
            self.assertLessEqual(sum(kind["launches"] for kind in own), launches)
            self.assertLessEqual(sum(kind["gb"] for kind in own), gb)

    def test_the_host_has_no_cost(self):
        result = self.start("--mode", "cost", "mlp")
        self.assertEqual(result.returncode, 1)
        self.assertIn("needs --device cuda", result.stderr)

    def test_the_hash_tells_runs_apart(self):
        def weights(*flags):
            return self.lines("--mode", "bits", "mlp", *flags)[0]["weights"]

        self.assertEqual(weights(), weights())
        self.assertNotEqual(weights(), weights("--steps", 6))


if __name__ == "__main__":
    unittest.main()
