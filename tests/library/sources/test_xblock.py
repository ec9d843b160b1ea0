from tests.library.sources.exports import TIME, a_transaction, address, amounts, read, word


def an_xblock_row(number=1, **cells):
    place = {"": number, "TxHash": word(number), "BlockHeight": 100, "TimeStamp": TIME + 1200}
    transfer = {"From": address(0xA), "To": address(0xB), "Value": "800.0"}
    return place | transfer | {"ContractAddress": "NULL", "Input": "0x", "isError": 0} | cells


def test_values_are_ether_and_a_transaction_of_two_wallets_counts_once(tmp_path):
    rows = [
        an_xblock_row(1),
        an_xblock_row(2, Value="1.2345678901234567e-05", isError=1),
        an_xblock_row(3, Value="1e-18", To="NULL", ContractAddress=address(0xC)),
    ]
    history = read(tmp_path, {"Normal/a.csv": rows, "Phishing/b.csv": rows[:1]})
    transactions = history.records.transactions
    assert amounts(transactions) == [800 * 10**18, 12345678901234, 1]
    assert transactions["succeeded"].to_pylist() == [True, False, True]
    assert transactions["contract_address"][2].as_py() == (0xC).to_bytes(20)


def test_an_exact_value_replaces_the_float(tmp_path):
    files = {"a.csv": [an_xblock_row()], "b.csv": [a_transaction(value=800 * 10**18 - 1)]}
    assert amounts(read(tmp_path, files).records.transactions) == [800 * 10**18 - 1]
