# Arguments: frames, a scene or "main", and where to save a picture of the last frame, if wanted.
extends SceneTree

# Shadows and the sky need a few frames to settle. Drawing the rest would only take time.
const DRAWN := 3

var arguments := OS.get_cmdline_user_args()
var frames := int(arguments[0])
var frame := 0


func _initialize() -> void:
	var path: String = arguments[1]
	if path == "main":
		path = ProjectSettings.get_setting("application/run/main_scene", "")
	if path.is_empty():
		push_error("The project has no main scene. Give path, or set run/main_scene.")
		quit()
	elif change_scene_to_file(path) != OK:
		quit(1)


func _process(_delta: float) -> bool:
	frame += 1
	RenderingServer.render_loop_enabled = frame > frames - DRAWN
	if frame <= maxi(frames, DRAWN if arguments.size() > 2 else 0):
		return false
	if arguments.size() > 2:
		root.get_texture().get_image().save_png(arguments[2])
	print("kimi-agent: finished")
	return true
