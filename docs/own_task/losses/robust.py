def pseudo_huber(errors):
    return (errors.float().square() + 0.01).sqrt() - 0.1
