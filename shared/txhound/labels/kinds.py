from txhound.labels.label import LabelKind as LabelKind
