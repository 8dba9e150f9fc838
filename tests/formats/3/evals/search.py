def test_finds_the_menu(evalgate):
    evalgate.record(input="menu", reply="ok")
    evalgate.score("recall", 0.75)
