"""A dbt project, run in a process of its own. Only that process imports dbt.

`one_model` builds one model as a dataset, and `warehouse` a whole project. What both need is beside them.
"""
