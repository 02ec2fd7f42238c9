# The Windows wheel's tests, under Wine, with CPython and NumPy as they are built for Windows.
ffi/python/package windows
need_wine
need_python uv
CONDA_OVERRIDE_WIN=10 need_conda python-windows --platform win-64 python=3.12
python=$matrix/python-windows
# Python manages without it, and it calls a function that Wine 8 lacks.
rm -f "$python/DLLs/_wmi.pyd"
uv pip install --quiet --python-platform x86_64-pc-windows-msvc --python-version 3.12 \
    --target "$python/Lib/site-packages" pip pytest selenium hypothesis joblib ipython numpy psutil tabulate tqdm
# Only a pip that runs on Windows makes commands.
python -m pip download --quiet --disable-pip-version-check --no-deps --python-version 3.12 --dest "$python/wheels" ipython pytest
unset VIRTUAL_ENV
wine "$python/python.exe" -m pip install --quiet --force-reinstall --no-deps --no-index \
    --no-warn-script-location "$python"/wheels/*.whl target/dist/*win_amd64.whl </dev/null 2>&1 | cat
echo "skipped: the pools of concurrent.futures and joblib, which hang under Wine with or without ndalloc"
wine "$python/python.exe" -m pytest -q -p no:cacheprovider -k "not futures and not joblib" ffi/python/tests </dev/null 2>&1 | cat
