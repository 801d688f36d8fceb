"""P(y|x) from three implementations of LDA. Two of them need the extra ``benchmarks``."""

import numpy as np
from tables import by_row


def scikit_learn(counts, classes):
    """Batch variational Bayes, for 60 iterations."""
    from sklearn.decomposition import LatentDirichletAllocation

    model = LatentDirichletAllocation(classes, learning_method="batch", max_iter=60, random_state=0)
    return model.fit_transform(counts) @ by_row(model.components_)


def gensim(counts, classes):
    """Online variational Bayes, for 20 passes, with the prior on P(a|x) learnt."""
    from gensim.matutils import Sparse2Corpus
    from gensim.models import LdaModel
    from scipy.sparse import csr_matrix

    corpus = [*Sparse2Corpus(csr_matrix(counts), documents_columns=False)]
    words = {index: str(index) for index in range(counts.shape[1])}
    model = LdaModel(corpus, classes, words, passes=20, alpha="auto", random_state=0, eval_every=0)
    return by_row(model.inference(corpus)[0]) @ by_row(model.get_topics())


def tomotopy(counts, classes):
    """Collapsed Gibbs sampling: the mean of 20 samples, 25 sweeps apart, after 500 sweeps."""
    model, total = tomotopy_model(counts, classes), np.zeros(counts.shape)
    model.train(500, workers=1)
    for _ in range(20):
        model.train(25, workers=1)
        total += tomotopy_sample(model, counts.shape)
    return by_row(total)


def tomotopy_model(counts, classes):
    from tomotopy import LDAModel

    model = LDAModel(k=classes, seed=0)
    for start, end in zip(counts.indptr[:-1], counts.indptr[1:], strict=True):
        tokens = np.repeat(counts.indices[start:end], counts.data[start:end].astype(int))
        model.add_doc([*map(str, tokens)])
    return model


def tomotopy_sample(model, shape):
    """P(y|x) in the chain's present state."""
    topics = np.zeros((model.k, shape[1]), np.float32)
    topics[:, [*map(int, model.used_vocabs)]] = [*map(model.get_topic_word_dist, range(model.k))]
    return np.array([row.get_topic_dist() for row in model.docs]) @ topics
