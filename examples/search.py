"""Answers a question from the text files in a folder: python search.py FOLDER QUESTION

One daemon serves the embedder, the reranker and the chat model:

    tensord --model sentence-transformers/all-MiniLM-L6-v2 \\
        --model cross-encoder/ms-marco-MiniLM-L6-v2 --model HuggingFaceTB/SmolLM2-360M-Instruct
"""

import sys
from pathlib import Path

import tensord

CANDIDATES, SOURCES, BATCH = 30, 3, 1024

if len(sys.argv) != 3:
    sys.exit(__doc__)
folder, question = Path(sys.argv[1]), sys.argv[2]
passages = [
    (path, paragraph.strip())
    for path in sorted(folder.rglob("*"))
    if path.suffix in (".txt", ".md") and path.is_file()
    for paragraph in path.read_text("utf-8-sig").split("\n\n")
    if paragraph.strip()
]
if not passages:
    sys.exit(f"{folder} has no text in .txt or .md files")
texts = [text for _, text in passages]

with tensord.Client() as client:
    # The index never leaves the device. A search is one product and a topk.
    batches = (texts[start : start + BATCH] for start in range(0, len(texts), BATCH))
    parts = [client.embed(each, normalize=True, truncate=True, keep=True) for each in batches]
    index = client.concat([part.embeddings for part in parts])

    query = client.embed(question, normalize=True, keep=True).embeddings
    _, nearest = client.topk(client.gemm(query, index, trans_b=True), min(CANDIDATES, len(texts)))
    found = [passages[number] for number in nearest[0].tolist()]

    ranking = client.rerank(question, [text for _, text in found], top_n=SOURCES, truncate=True)
    sources = [found[each.index] for each in ranking.results]
    for (path, text), each in zip(sources, ranking.results, strict=True):
        print(f"{each.score:6.2f}  {path}: {' '.join(text.split())[:60]}")

    notes = "\n\n".join(text[:1000] for _, text in sources)
    prompt = f"{notes}\n\nAnswer from the text above: {question}"
    for chunk in client.stream_chat(prompt, temperature=0, max_tokens=200):
        print(chunk.text, end="", flush=True)
    print()
