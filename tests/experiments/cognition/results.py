def one(results, experiment, question, model, statistic, **more):
    wanted = {"experiment": experiment, "question": question, "model": model, "statistic": statistic} | more
    (row,) = [row for row in results if wanted.items() <= row.items()]
    return row
