"""The parts that hear of calls and decide nothing."""
