from simulations.worlds import World as World
