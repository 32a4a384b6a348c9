extends SceneTree


func _initialize() -> void:
	var document := GLTFDocument.new()
	var state := GLTFState.new()
	var failure := document.append_from_file(OS.get_cmdline_user_args()[0], state)
	var scene: Node = null if failure else document.generate_scene(state)
	if scene == null:
		push_error("This is no glTF that Godot can load. Export it again.")
	else:
		var found := PackedStringArray()
		var count := func(kind: String) -> int:
			return scene.find_children("*", kind, true, false).size()
		# A build with the editor leaves meshes in the importer's form.
		var meshes: int = count.call("MeshInstance3D") + count.call("ImporterMeshInstance3D")
		found.append("meshes: %d" % meshes)
		found.append("materials: %d" % state.get_materials().size())
		found.append("lights: %d" % count.call("Light3D"))
		found.append("cameras: %d" % count.call("Camera3D"))
		for player in scene.find_children("*", "AnimationPlayer", true, false):
			for title in player.get_animation_list().slice(0, 10):
				found.append("animation: %s (%.1f s)" % [title, player.get_animation(title).length])
		print("kimi-agent: ", ", ".join(found), ".")
		scene.free()
	quit()
