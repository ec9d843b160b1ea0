// SPDX-License-Identifier: Apache-2.0
// Props for the tests, with no checks beyond those that a scene needs.
pragma solidity 0.8.24;

interface Token {
    function balanceOf(address) external view returns (uint256);
    function approve(address, uint256) external;
    function transfer(address, uint256) external;
    function transferFrom(address, address, uint256) external;
    function permit(address, address, uint256, uint256, uint8, bytes32, bytes32) external;
    function withdraw(uint256) external;
}

interface Pair {
    function token0() external view returns (address);
    function token1() external view returns (address);
    function swap(uint256, uint256, address, bytes calldata) external;
    function mint(address) external;
    function burn(address) external;
}

function held(Token token, address holder) view returns (uint256) {
    return token.balanceOf(holder);
}

function payOut(Pair pair, Token token, uint256 units, address to, bytes memory data) {
    bool isFirst = pair.token0() == address(token);
    pair.swap(isFirst ? units : 0, isFirst ? 0 : units, to, data);
}

function sell(Pair pair, Token sold, uint256 units, address to) returns (uint256 got) {
    Token bought = Token(pair.token0() == address(sold) ? pair.token1() : pair.token0());
    got = units * 997 * held(bought, address(pair)) / (held(sold, address(pair)) * 1000 + units * 997);
    sold.transfer(address(pair), units);
    payOut(pair, bought, got, to, "");
}

contract Mixer {
    event Deposit(bytes32 indexed commitment, uint32 leafIndex, uint256 timestamp);
    event Withdrawal(address to, bytes32 nullifierHash, address indexed relayer, uint256 fee);

    function deposit() external payable {
        emit Deposit(bytes32(block.number), 0, block.timestamp);
    }

    function withdraw(address payable to) external {
        to.transfer(10 ether);
        emit Withdrawal(to, bytes32(block.number), msg.sender, 0);
    }
}

contract Spender {
    function take(Token token, address owner, address to) external {
        token.transferFrom(owner, to, held(token, owner));
    }

    function takeByPermit(
        Token token, address owner, address to, uint256 allowed, uint256 units,
        uint8 v, bytes32 r, bytes32 s
    ) external {
        token.permit(owner, address(this), allowed, type(uint256).max, v, r, s);
        token.transferFrom(owner, to, units);
    }

    function swapFor(Token token, address owner, Pair pair) external {
        token.transferFrom(owner, address(this), held(token, owner));
        sell(pair, token, held(token, address(this)), owner);
    }

    function cashOutFor(Token token, address payable owner, Pair pair, Token wrapped) external {
        token.transferFrom(owner, address(this), held(token, owner));
        wrapped.withdraw(sell(pair, token, held(token, address(this)), address(this)));
        owner.transfer(address(this).balance);
    }

    function migrate(Pair from, Pair to) external {
        Token shares = Token(address(from));
        shares.transferFrom(msg.sender, address(from), held(shares, msg.sender));
        from.burn(address(to));
        to.mint(msg.sender);
    }

    receive() external payable {}
}

contract Lender {
    event FlashLoan(address indexed recipient, address indexed token, uint256 amount, uint256 fee);

    function lend(Token token, uint256 units) external {
        uint256 before = held(token, address(this));
        token.transfer(msg.sender, units);
        Borrower(msg.sender).onLoan();
        require(held(token, address(this)) >= before);
        emit FlashLoan(msg.sender, address(token), units, 0);
    }
}

contract Pawnshop {
    // The flaw: a price that one transaction can move.
    function borrow(Token pledge, uint256 units, Token money, Pair oracle) external {
        pledge.transferFrom(msg.sender, address(this), units);
        money.transfer(msg.sender, units * held(money, address(oracle)) / held(pledge, address(oracle)));
    }

    // The flaw: anyone may call it.
    function rescue(Token money) external {
        money.transfer(msg.sender, held(money, address(this)));
    }
}

contract Borrower {
    enum Plan { Arbitrage, MovePrice, Rescue }

    Plan plan;
    Token money;
    Token token;
    Pair pair;
    address other;
    uint256 loan;

    function prepare(Plan plan_, Token money_, Token token_, Pair pair_, address other_) external {
        (plan, money, token, pair, other) = (plan_, money_, token_, pair_, other_);
    }

    function run(address lender, uint256 units, bool isPair) external {
        loan = units;
        if (isPair) payOut(Pair(lender), money, units, address(this), "flash");
        else Lender(lender).lend(money, units);
        money.transfer(msg.sender, held(money, address(this)));
    }

    function onLoan() external {
        act();
        money.transfer(msg.sender, loan);
    }

    function uniswapV2Call(address, uint256, uint256, bytes calldata) external {
        act();
        money.transfer(msg.sender, loan * 1004 / 1000);
    }

    function act() private {
        if (plan == Plan.Rescue) return Pawnshop(other).rescue(money);
        uint256 bought = sell(pair, money, loan, address(this));
        if (plan == Plan.MovePrice) {
            token.approve(other, bought);
            Pawnshop(other).borrow(token, bought / 10, money, pair);
        }
        sell(plan == Plan.Arbitrage ? Pair(other) : pair, token, held(token, address(this)), address(this));
    }
}
