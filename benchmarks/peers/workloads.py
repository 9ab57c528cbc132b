"""The workloads of ../steps.cpp, which documents the sizes of each family."""

NAMED_WORKLOADS = {
    "tiny": "regressor:32,8,64,64,4",
    "mlp": "mlp:64,784,256,128,10",
    "wide": "mlp:512,784,1024,1024,10",
    "lenet": "lenet:64,1,28,28",
    "cnn": "cnn:128,1,28,28,32,64",
    "lstm": "lstm:64,28,28,128",
    "gpt": "gpt:12,64,128,4,4,65",
    "pinn": "pinn:256,1,32,32,32,1",
}
OTHER_SHAPES = [
    "regressor:1,13,50,50,1",
    "regressor:100,17,99,45,3",
    "mlp:1,784,256,128,10",
    "mlp:37,301,333,77,10",
    "mlp:16,1000,1000,1000,10",
    "mlp:300,3072,700,500,100",
    "lenet:1,1,28,28",
    "lenet:50,3,32,32",
    "cnn:1,3,64,64,16,32,64",
    "cnn:30,3,32,32,24,40,72",
    "cnn:8,3,96,80,64,128",
    "lstm:1,50,19,100",
    "lstm:25,40,50,200",
    "gpt:1,100,96,3,2,300",
    "gpt:5,150,200,5,2,1000",
    "pinn:1000,1,50,50,50,1",
]


def parse_workload(workload: str) -> tuple[str, list[int]]:
    """Returns the family and the sizes."""
    family, sizes = NAMED_WORKLOADS.get(workload, workload).split(":")
    return family, [int(size) for size in sizes.split(",")]
