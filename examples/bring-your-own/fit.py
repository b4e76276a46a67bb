import headrace
from headrace import Dataset, Input, Model, Output, component


@component
def fit(dataset: Input[Dataset], model: Output[Model]) -> None:
    from sklearn.ensemble import HistGradientBoostingClassifier

    data = headrace.load_dataset(dataset)
    features, labels = data["train"].to_pandas()
    trees = HistGradientBoostingClassifier(max_iter=30, random_state=0)
    headrace.save_model(model, trees.fit(features.select_dtypes(exclude="datetime"), labels), data)
