#include "probes/core/secrets.h"

#include <ctime>

#include "probes/core/incident.h"
#include "tests/support/catch.h"

namespace culprit::probes {
namespace {

using Command = std::vector<std::string>;

/// The text with `filling` in place of each `§`.
std::string filled(std::string text, const std::string& filling) {
  const std::string_view mark = "§";
  for (std::size_t at = 0; (at = text.find(mark)) != std::string::npos;)
    text.replace(at, mark.size(), filling);
  return text;
}

void check_masked(const std::string& pattern, const std::string& secret) {
  const std::string masked = filled(pattern, std::string(secret.size(), '*'));
  CHECK(mask_secrets(filled(pattern, secret)) == masked);
  CHECK(mask_secrets(masked) == masked);
}

TEST_CASE("a value whose name says that it is a credential is masked") {
  for (const char* pattern : {
           "python train.py --token=§ --lr 3",
           "train --token § --api-key '§' --hub_token \\\n  § --wandb-key §",
           "env HF_TOKEN=§ AWS_SECRET_ACCESS_KEY=§ PGPASSWORD=§ DB_PASS=§ MY_KEY=§ python",
           "export HF_TOKEN_2=\"§\"; (TOKEN=§ python x.py wandb.key=§ +db.password=§&& ls)",
           "srun --export=ALL,WANDB_API_KEY=§ train",
           "wandb login --relogin § && curl -u me:§ -H 'X-Api-Key: §' -H \"Authorization: §\" host",
           R"({"apiKey": "§", "lr": 3, "client_secret":"§"})",
           R"(--config "{\"token\": \"§\", \"lr\": 3}")",
           R"(login(token="§"); wandb.login(key='§'); login("§"))",
           R"(API_KEY = "§"; password: str = r'§'; secret = """§""")",
           R"(os.environ["X_SECRET"] = "§"; os.environ.setdefault('HF_TOKEN', '§'))",
           R"(run(["train", "--token", "§"], headers={"Authorization": "§"}))",
           R"x("load(use_auth_token=\"§\")",)x",
           "postgres://me:§@db:5432/runs https://§@github.com/a/b@main",
           "https://host/a.npz?X-Amz-Signature=§&X-Amz-Expires=60&sig=§&key=§",
           R"(wandb.login(relogin=True, key="§"); get(url, auth=(user, f'§')); HTTPBasicAuth(me, "§"))",
           R"(parser.add_argument("--token", type=str, default="§", help="for the hub"))",
           R"(python -c 'login(token='"'"'§'"'"'); API_KEY='\''§'\''')",
           "INPUT_TOKEN=§ docker login -u me -p § && sshpass -p § ssh -p 22 host",
           "get(url, 'Bearer §')",
       }) {
    check_masked(pattern, "s3cr3t");
  }
  check_masked(R"(password = "§" + x)", R"(a \" b')");
  check_masked("s3://id:§@bucket/x", "a/b+c");
  check_masked("https://me:§@host/x", "p@ss");
}

TEST_CASE("a token is masked for its shape") {
  for (const char* pattern :
       {"load('hf_§')", "x ghp_§", "sk-§", "id=AKIA§", "f(key='§')", "sort_key=§ x", "set WANDB.KEY § x"}) {
    check_masked(pattern, "A1B2C3D4E5F6G7H8I9J0");
  }
}

TEST_CASE("the words of machine learning stay readable") {
  for (const char* text : {
           "python -u train.py --max-tokens 512 --tokenizer=gpt2 --token-file t.txt",
           "train --eos-token 2 --author me",
           "TOKENIZERS_PARALLELISM=false PWD=/home train --use_auth_token --lr 3 data.label_key=y",
           R"(Tokenizer(tokenizer=t, pad_token="<pad>", token="[CLS]", token_type_ids=ids))",
           "attention(query=q, key=k, key_padding_mask=m); embed(token=x + 1)",
           "login(token=args.token, password=os.environ['P'])",
           "token = logits.argmax(-1); next_token=sample(p)",
           "def step(token: Tensor, key: Tensor): print(\"token:\", token)",
           R"({"token": token, "key": "loss", "pass": "backward"})",
           "hf_hub_download('sk-learn') ssh://git@host/a http://host:80/a@b docker run -u 1000:1000",
           R"x("token": "nn.Embedding(9, 4)", "inputs": ["token", "mask"], "step": ["x = token", "y = x"])x",
           "cannot read data/secrets: no such file; cannot write auth.json: no room",
           "label 10 in row 412 is outside 0..9",
       }) {
    CHECK(mask_secrets(text) == text);
  }
}

TEST_CASE("masking keeps columns, which count characters") {
  CHECK(mask_secrets("f(password='pä§', x)") == "f(password='***', x)");
}

TEST_CASE("a command's credentials are masked whole, and their length is not told") {
  const auto command = [](const std::string& word, const std::string& phrase) {
    return Command{"sshpass",
                   "-p",
                   phrase,
                   "env",
                   "HF_TOKEN=" + phrase,
                   "bash",
                   "-lc",
                   "TOKEN=" + word + " python a.py --token " + word,
                   "--password",
                   phrase,
                   "--api-key=" + phrase,
                   "++wandb.key=" + phrase,
                   "--user",
                   "me:" + phrase,
                   R"({"token": ")" + word + R"("})",
                   "--max-tokens",
                   "512",
                   "--use-token",
                   "--lr=3"};
  };
  const Command masked = command("***", "***");
  CHECK(mask_secrets(command("s3cr3t", "-a b'c;d")) == masked);
  CHECK(mask_secrets(masked) == masked);
}

TEST_CASE("a record keeps a path that looks like a token") {
  const Site site{.file = "sk-learn-baseline-experiments/train.py", .source = "login('abc')"};
  const auto masked = Json::parse(masked_text(site)).get<Site>();
  CHECK(masked.file == site.file);
  CHECK(masked.source == "login('***')");
}

TEST_CASE("masking takes linear time") {
  for (const char* piece :
       {"key=", "a://b:", "key='", "token: ", "a: b ", "-u ", "sk-", "\\", " ", "a.", "key=a-",
        "wandb login -", "token=\"\\", "eyJ.", "login(", "-p ", "('a',", "key=a("}) {
    std::string text;
    while (text.size() < 100'000) text += piece;
    const std::clock_t start = std::clock();
    CHECK(mask_secrets(text).size() == text.size());
    INFO(piece);
    CHECK(std::clock() - start < 2 * CLOCKS_PER_SEC);
  }
}

}  // namespace
}  // namespace culprit::probes
