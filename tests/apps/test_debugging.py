import json
import os
import subprocess
import unittest
from xml.etree import ElementTree

from programs import ProgramTest

AWKWARD = 'a "b" \\N &lt; é'


class Debugging(ProgramTest):
    program = "debugged"

    def test_an_error_names_the_layer_and_the_line(self):
        starts = [
            "log: output [2] holds -inf",
            "div: output [2] holds NaN",
            "sqrt: in backward, the gradient of data [2] holds inf",
            "linear: output [2] holds NaN, and before the call data [2] holds NaN",
        ]
        for text, start in zip(self.output("faults").splitlines(), starts, strict=True):
            line, message = text.split("|")
            self.assertTrue(message.startswith(start), message)
            if "SPOOL_LACKS_LIBBACKTRACE" in os.environ:
                self.assertIn("only a Spool built with libbacktrace", message)
            else:
                self.assertRegex(message, rf"; called at .*/debugged\.cpp:{line}$")

    def test_graphviz_draws_the_tape(self):
        graph = self.output("graph").encode()
        svg = subprocess.run(["dot", "-Tsvg"], input=graph, capture_output=True, check=True)
        texts = [text.text for text in ElementTree.fromstring(svg.stdout).iterfind(".//{*}text")]
        self.assertLessEqual({"weight", "bias", "constant", "linear", AWKWARD, "sum"}, set(texts))
        self.assertEqual(sum("f32[4, 3]" in text for text in texts), 2)

    def test_the_trace_has_each_call_in_order(self):
        events = json.loads(self.output("trace"))["traceEvents"]
        calls = [event for event in events if event["ph"] == "X"]
        names = ["linear", AWKWARD, "sum"]
        self.assertEqual([call["name"] for call in calls], names + names[::-1])
        self.assertEqual([call["cat"] for call in calls], ["forward"] * 3 + ["backward"] * 3)
        self.assertEqual(calls, sorted(calls, key=lambda call: call["ts"]))
        self.assertTrue(all(event["args"]["peak"] > 0 for event in events if event["ph"] == "C"))


if __name__ == "__main__":
    unittest.main()
