"""The rules that say what is wrong with a run or a host. `table` lists them."""
