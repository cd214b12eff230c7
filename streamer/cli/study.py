import typer

from streamer.cli import study_consensus, study_cooperative

command = typer.Typer(help="Repeat the experiments of the two papers.", rich_markup_mode=None)
command.command("consensus")(study_consensus.command)
command.command("cooperative")(study_cooperative.command)
