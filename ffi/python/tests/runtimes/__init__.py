"""Tests with other libraries, which tests/suites/runtimes.sh installs."""
