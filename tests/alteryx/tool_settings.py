"""The XML of single tools' settings."""

from tests.alteryx.build import fields, items, tags


def simple(operator, field, **operands):
    test = f"{tags(Operator=operator, Field=field)}<Operands>{tags(**operands)}</Operands>"
    return f"<Mode>Simple</Mode><Simple>{test}</Simple>"


def sort(field, order="Ascending", locale=0):
    return f'<SortInfo locale="{locale}"><Field field="{field}" order="{order}"/></SortInfo>'


def generate(first, condition, following, type="Int32"):
    loop = tags(Expression_Init=first, Expression_Cond=condition, Expression_Loop=following)
    return tags(CreateField_Name="x", CreateField_Type=type) + loop


def regex(method, pattern, extra=""):
    return tags(Field="s", Method=method, RegExExpression=pattern) + extra


def cross_tab(*methods):
    chosen = items("Methods", "Method", *({"method": each} for each in methods)).replace(
        "</M", "<Separator>+</Separator></M"
    )
    return fields("GroupFields", "g") + '<HeaderField field="h"/><DataField field="v"/>' + chosen


def percentiles(*actions):
    saved = (
        f'<SummarizeField field="v" action="{a}"><Percentile value="0.25"/></SummarizeField>' for a in actions
    )
    return f"<SummarizeFields>{''.join(saved)}</SummarizeFields>"


def by_hand(*rows):
    grid = (
        f'<MetaInfo name="#{number}">'
        + items("RecordInfo", "Field", *({"name": name, "column": n} for name, n in row.items()))
        + "</MetaInfo>"
        for number, row in enumerate(rows, 1)
    )
    return tags(Mode="Manual", AutoResetMode="Custom") + f"<MultiMetaInfo>{''.join(grid)}</MultiMetaInfo>"


def find_replace(mode, place="FindAny", **options):
    names = tags(FieldFind="s", FieldSearch="find", ReplaceFoundField="new", FindMode=place, ReplaceMode=mode)
    return names + tags(**options) + fields("ReplaceAppendFields", "new")


def rename(mode, extra=""):
    return tags(RenameMode=mode) + fields("Fields", "*Unknown") + extra


def ranking(*modes):
    return items("RankingModes", "Mode", *({"value": each} for each in modes))
