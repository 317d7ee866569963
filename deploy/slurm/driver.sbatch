#!/bin/bash
# For sites that allow no long process on a login node. This small job submits the others.
#
#   sbatch driver.sbatch study.yaml cluster.yaml
#
# If its time runs out, submit it again: the runs under way go on, and the next driver adopts them.
#SBATCH --job-name=uqflow-driver
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=2-00:00:00

exec uqflow run "${1:?name the study file}" --cluster "${2:?name the cluster file}"
